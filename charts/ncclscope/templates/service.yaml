apiVersion: v1
kind: Service
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "ncclscope.selector" . | nindent 4 }}
  ports:
    - {name: https-webhook, port: 443, targetPort: webhook}
    - {name: http, port: 8080, targetPort: http}
