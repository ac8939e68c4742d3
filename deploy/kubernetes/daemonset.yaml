apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: latmond
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: latmond}
  template:
    metadata:
      labels: {app.kubernetes.io/name: latmond}
    spec:
      hostPID: true # To name the culprit.
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists, effect: NoSchedule}]
      containers:
        - name: latmond
          image: latmond
          imagePullPolicy: IfNotPresent
          args: [run]
          env:
            - {name: LATMOND_CANARY_GPU, value: "off"}
          ports: [{name: metrics, containerPort: 19743}]
          readinessProbe:
            httpGet: {path: /-/ready, port: metrics}
            timeoutSeconds: 10
          livenessProbe: # Patient, since a saturated node is when latmond is needed.
            httpGet: {path: /-/healthy, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 6
          resources: # No CPU limit: the canaries would measure the quota and not the node.
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            runAsUser: 0 # The kubelet makes the state directory root's.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/latmond}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state # Baselines belong to the node, and outlive the pod.
          hostPath: {path: /var/lib/latmond-pod, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
