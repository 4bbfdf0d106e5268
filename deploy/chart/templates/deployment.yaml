{{- $wait := int .Values.crds.waitSeconds -}}
{{- $drivers := .Values.direct.drivers -}}
{{- $selector := dict "app.kubernetes.io/name" "snapshot-controller" -}}
{{- $priority := .Values.priorityClassName | default "" -}}
{{- if eq $priority "auto" -}}
{{- $priority = eq .Release.Namespace "kube-system" | ternary "system-cluster-critical" "" -}}
{{- end -}}
{{- $overNodes := dict "topologyKey" "kubernetes.io/hostname" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" -}}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: snapshot-controller
  namespace: {{ quote .Release.Namespace }}
  {{- include "snapshot-controller.labels" $ }}
spec:
  replicas: {{ .Values.replicas }}
  minReadySeconds: {{ add $wait 5 }}
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: snapshot-controller
  template:
    metadata:
      labels:
        {{- merge (dict) $selector (.Values.podLabels | default dict) (.Values.commonLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: snapshot-controller
      {{- with $priority }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints | default (list $overNodes) }}
        - {{ .labelSelector | default (dict "matchLabels" $selector) | set (deepCopy .) "labelSelector" | toJson }}
        {{- end }}
      securityContext:
        {{- if $drivers }}
        runAsUser: 0
        runAsGroup: 0
        {{- else }}
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: snapshot-controller
          image: {{ list $image .Values.image.digest | compact | join "@" | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --leader-election=true
            - --http-endpoint=:8080
            {{- if ne $wait 30 }}
            - --retry-crd-interval-max={{ $wait }}s
            {{- end }}
            {{- if .Values.groups.enabled }}
            - --feature-gates=CSIVolumeGroupSnapshot=true
            {{- end }}
            {{- if .Values.distributedSnapshotting.enabled }}
            - --enable-distributed-snapshotting=true
            {{- end }}
            {{- range $drivers }}
            - {{ printf "--csi-address=/csi/%s/%s" .name (include "snapshot-controller.socket" . | base) | quote }}
            - --csi-lease-namespace={{ .leaseNamespace }}
            {{- end }}
            {{- if $drivers }}
            - --timeout={{ .Values.direct.timeout }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz/leader-election
              port: http
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /healthz/leader-election?ready
              port: http
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if $drivers }}
          volumeMounts:
            {{- range $index, $driver := $drivers }}
            - name: csi-{{ $index }}
              mountPath: /csi/{{ $driver.name }}
              readOnly: true
            {{- end }}
      volumes:
        {{- range $index, $driver := $drivers }}
        - name: csi-{{ $index }}
          hostPath:
            path: {{ include "snapshot-controller.socket" $driver | dir | quote }}
            type: DirectoryOrCreate
        {{- end }}
      {{- end }}
