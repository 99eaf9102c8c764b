{{- $name := include "ncclscope.name" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
spec:
  # There is no leader election: a second replica would write the same statuses.
  replicas: 1
  strategy:
    # The new pod answers the webhook before the old one stops.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "ncclscope.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ncclscope.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      containers:
        - name: operator
          image: {{ include "ncclscope.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --name={{ $name }}
            - {{ print "--agent-image=" (include "ncclscope.image" .) | quote }}
            - --agent-pull-policy={{ .Values.image.pullPolicy }}
            {{- range include "ncclscope.excludedNamespaces" . | fromJsonArray }}
            - {{ print "--excluded-namespace=" . | quote }}
            {{- end }}
            {{- if .Values.nodes.readLabels }}
            - --read-node-labels
            {{- else if .Values.nodes.topologyLabels }}
            {{- fail "nodes.topologyLabels needs the right to read Nodes: set nodes.readLabels=true" }}
            {{- end }}
            {{- range .Values.nodes.topologyLabels }}
            - {{ print "--topology-label=" . | quote }}
            {{- end }}
            {{- range $key, $value := .Values.prometheus.monitorLabels }}
            - {{ print "--monitor-label=" $key "=" (toString $value) | quote }}
            {{- end }}
            {{- if not .Values.prometheus.podMonitors }}
            - --no-pod-monitors
            {{- end }}
            {{- if include "ncclscope.monitored" . }}
            - --has-own-monitor
            {{- end }}
          env:
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            # The kubelet's number, which firewalls between a control plane and its nodes already let through.
            - {name: webhook, containerPort: 10250}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
