# A plain Prometheus, with no rights in the cluster. Its ConfigMap and its Secret are made from the chart's notes.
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
      volumeMounts:
        - {name: config, mountPath: /config}
        - {name: token, mountPath: /etc/prometheus/ncclscope}
        - {name: data, mountPath: /data}
  volumes:
    - {name: config, configMap: {name: prometheus}}
    - {name: token, secret: {secretName: ncclscope}}
    - {name: data, emptyDir: {}}
