# An Alertmanager that notifies nobody. Its API shows what it has received.
apiVersion: v1
kind: ConfigMap
metadata:
  name: alertmanager
data:
  alertmanager.yml: "{route: {receiver: nobody}, receivers: [{name: nobody}]}"
---
apiVersion: v1
kind: Pod
metadata:
  name: alertmanager
  labels: {app: alertmanager}
spec:
  automountServiceAccountToken: false
  containers:
    - name: alertmanager
      image: example.com/alertmanager:local
      args: [--config.file=/config/alertmanager.yml, --storage.path=/data, --cluster.listen-address=]
      volumeMounts:
        - {name: config, mountPath: /config}
        - {name: data, mountPath: /data}
  volumes:
    - {name: config, configMap: {name: alertmanager}}
    - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: alertmanager
spec:
  selector: {app: alertmanager}
  ports: [{port: 9093}]
