# A plain Prometheus, with no rights in the cluster. Its ConfigMap is made from the chart's notes.
apiVersion: v1
kind: Pod
metadata:
  name: prometheus
spec:
  automountServiceAccountToken: false
  containers:
    - name: prometheus
      image: example.com/prometheus:local
      args: [--config.file=/config/prometheus.yml, --storage.tsdb.path=/data]
      volumeMounts: [{name: config, mountPath: /config}, {name: data, mountPath: /data}]
  volumes:
    - {name: config, configMap: {name: prometheus}}
    - {name: data, emptyDir: {}}
