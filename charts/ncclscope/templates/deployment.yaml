{{- $name := include "ncclscope.name" . -}}
{{- $onHost := .Values.hostNetwork }}
{{- $webhookPort := (.Values.ports).webhook | default ($onHost | ternary 10280 10250) | int }}
{{- $httpPort := (.Values.ports).http | default ($onHost | ternary 10281 8080) | int }}
{{- if eq $webhookPort $httpPort }}
{{- fail "ports.webhook and ports.http must differ" }}
{{- else if and $onHost (has 10250 (list $webhookPort $httpPort)) }}
{{- fail "with hostNetwork, port 10250 is the kubelet's: choose another in ports" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ncclscope.metadata" . | nindent 2 }}
spec:
  # Each answers the webhook, and the one that holds the Lease collects and writes.
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if $onHost }}
    # A new pod may find its ports free on no node until an old one stops.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
    {{- else }}
    # The new pod answers the webhook before the old one stops.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "ncclscope.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "ncclscope.labels" . | nindent 8 }}
        {{- range $key, $value := .Values.podLabels }}
        {{ quote $key }}: {{ toString $value | quote }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- range $key, $value := . }}
        {{ quote $key }}: {{ toString $value | quote }}
        {{- end }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- if $onHost }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ include "ncclscope.secretName" . | quote }}
        {{- end }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "ncclscope.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --name={{ $name }}
            - --replica-selector=app.kubernetes.io/name=ncclscope,app.kubernetes.io/instance={{ .Release.Name }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            - {{ print "--agent-image=" (include "ncclscope.image" .) | quote }}
            - --agent-pull-policy={{ .Values.image.pullPolicy }}
            - --mode={{ .Values.mode }}
            {{- if ne $webhookPort 10250 }}
            - --webhook-port={{ $webhookPort }}
            {{- end }}
            {{- if ne $httpPort 8080 }}
            - --http-port={{ $httpPort }}
            {{- end }}
            {{- with .Values.clusterName }}
            - {{ print "--cluster-name=" (replace "$" "$$" .) | quote }}
            {{- end }}
            {{- if .Values.defaultProfile.enabled }}
            - {{ print "--default-profile=" (toJson .Values.defaultProfile.spec | replace "$" "$$") | quote }}
            - {{ print "--default-profile-namespaces=" (toJson .Values.defaultProfile.namespaceSelector) | quote }}
            {{- if .Values.defaultProfile.enforce }}
            - --enforce-default-profile
            {{- range include "ncclscope.allowedOverrides" . | fromJsonArray }}
            - {{ print "--allow-override=" . | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range .Values.agent.imagePullSecrets }}
            - {{ print "--agent-pull-secret=" (include "ncclscope.secretName" .) | quote }}
            {{- end }}
            {{- range .Values.agent.networks }}
            - {{ print "--agent-network=" . | quote }}
            {{- end }}
            {{- if and .Values.watchNamespaces .Values.ignoreNamespaces }}
            {{- fail "set watchNamespaces or ignoreNamespaces, not both: a release ignores all that it does not watch" }}
            {{- end }}
            {{- range .Values.watchNamespaces }}
            - {{ print "--watch-namespace=" . | quote }}
            {{- end }}
            {{- range .Values.ignoreNamespaces }}
            - {{ print "--ignore-namespace=" . | quote }}
            {{- end }}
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
            {{- if include "ncclscope.runsProbes" . }}
            - --run-probes
            {{- end }}
            {{- with include "ncclscope.fenceFlags" . }}
            {{- . | nindent 12 }}
            {{- end }}
            {{- with .Values.placement }}
            - {{ print "--forget-findings-after=" .forgetAfter | quote }}
            {{- range .evidenceNamespaces }}
            - {{ print "--evidence-namespace=" . | quote }}
            {{- end }}
            {{- if and .markNodes (not .evidenceNamespaces) }}
            {{- fail "placement.markNodes lets tenants' findings mark Nodes: say whose in placement.evidenceNamespaces, or {*} for all" }}
            {{- else if .markNodes }}
            - --mark-nodes
            - --max-marked-percent={{ .maxMarkedPercent }}
            - {{ print "--markable-nodes=" (toJson .nodeSelector) | quote }}
            {{- end }}
            {{- end }}
            {{- if include "ncclscope.hasPolicies" . }}
            - --restart-mode={{ include "ncclscope.restartMode" . }}
            - --restart-policy-binding={{ $name }}-restart-authors
            {{- end }}
            {{- range $key, $value := .Values.prometheus.monitorLabels }}
            - {{ print "--monitor-label=" $key "=" (toString $value) | quote }}
            {{- end }}
            {{- if not .Values.prometheus.podMonitors }}
            - --no-pod-monitors
            {{- end }}
            {{- if .Values.prometheus.google.enabled }}
            - --pod-monitorings
            {{- end }}
            {{- if include "ncclscope.monitored" . }}
            - --has-own-monitor
            {{- end }}
            {{- with .Values.prometheus.tokenSecret }}
            - --metrics-token-file=/metrics-token/token
            - {{ print "--metrics-token-secret=" . | quote }}
            {{- end }}
            {{- include "ncclscope.monitoringFlags" . | nindent 12 }}
            {{- if .Values.certManager.enabled }}
            - --certificate-secret={{ $name }}-tls
            {{- end }}
          env:
            # By default glibc keeps what each thread once needed, and large buffers after they are freed.
            - {name: MALLOC_ARENA_MAX, value: "1"}
            - {name: MALLOC_MMAP_THRESHOLD_, value: "65536"}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- with .Values.prometheus.query.urlSecret }}
            - name: NCCLSCOPE_PROMETHEUS_URL
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url, optional: true}}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $webhookPort }}}
            - {name: http, containerPort: {{ $httpPort }}}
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
      {{- $query := .Values.prometheus.query }}
      {{- $secrets := dict "metrics-token" .Values.prometheus.tokenSecret "prometheus-token" $query.tokenSecret "prometheus-ca" $query.caSecret }}
      {{- if values $secrets | compact }}
          volumeMounts:
            {{- range $volume, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $volume }}, mountPath: /{{ $volume }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        # Without one the webhook still works, and only metrics or the reading of Prometheus fail.
        {{- range $volume, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote $secret }}, optional: true}}
        {{- end }}{{ end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "ncclscope.selector" . | nindent 20 }}
        {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
