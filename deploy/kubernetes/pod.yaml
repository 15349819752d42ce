# A patch: what every pod of the otcp-dist image has in common.
apiVersion: apps/v1
kind: Deployment
metadata: { name: any }
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # Dask would take the injected DASK_SCHEDULER_PORT for a setting of its own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: main
          image: otcp-dist
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
