apiVersion: apps/v1
kind: Deployment
metadata:
  name: farebox
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: farebox
  template:
    metadata:
      labels:
        app.kubernetes.io/name: farebox
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8402"
    spec:
      # A pod exits as soon as its last call has ended; this is the longest that it may take.
      terminationGracePeriodSeconds: 660
      # Otherwise the Service sets FAREBOX_PORT=tcp://…, which is also the name of a setting.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: farebox
      containers:
        - name: farebox
          image: farebox
          env:
            - name: FAREBOX_CONFIG
              value: /etc/farebox/farebox.toml
            # Named, so that a pod can't start without them and run a ledger or a token of its own.
            - name: FAREBOX_REDIS_URL
              valueFrom:
                secretKeyRef: {name: farebox, key: FAREBOX_REDIS_URL}
            - name: FAREBOX_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: farebox, key: FAREBOX_ADMIN_TOKEN}
          envFrom:
            - secretRef:
                name: farebox
          ports:
            - name: http
              containerPort: 8402
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # It outlasts a failover of the store, which would otherwise take every pod out at once.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 6
          # Never /readyz: a restart would not bring the store back, and would lose the settlements that
          # wait for it.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/farebox, readOnly: true}
            - {name: archive, mountPath: /archive}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap:
            name: farebox
        - name: archive
          persistentVolumeClaim:
            claimName: farebox-archive
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: farebox
spec:
  selector:
    app.kubernetes.io/name: farebox
  ports:
    - name: http
      port: 8402
      targetPort: http
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: farebox
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: farebox
---
# Archived records exist only here. Any replica may write them, so all share one volume that outlives them.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: farebox-archive
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi
