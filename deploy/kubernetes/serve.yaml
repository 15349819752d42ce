apiVersion: apps/v1
kind: Deployment
metadata: { name: serve }
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: serve }
  template:
    metadata:
      labels: { app: serve }
    spec:
      # Makes the pod's own first process collect the processes that a time-out has killed.
      shareProcessNamespace: true
      containers:
        - name: main
          command: [otcp, serve, /etc/otcp/job.toml]
          envFrom:
            - configMapRef: { name: dask }
            - configMapRef: { name: s3 }
          env:
            - { name: PREFECT_API_URL, value: "http://prefect:4200/api" }
            - name: PREFECT_API_AUTH_STRING
              valueFrom: { secretKeyRef: { name: passwords, key: PREFECT_API_AUTH_STRING } }
            - name: AWS_ACCESS_KEY_ID
              valueFrom: { secretKeyRef: { name: passwords, key: AWS_ACCESS_KEY_ID } }
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: { secretKeyRef: { name: passwords, key: AWS_SECRET_ACCESS_KEY } }
            - name: OTCP_WEBHOOK
              valueFrom: { secretKeyRef: { name: passwords, key: OTCP_WEBHOOK, optional: true } }
          resources:
            requests: { cpu: "1", memory: 2Gi }
          volumeMounts:
            - { name: job, mountPath: /etc/otcp, readOnly: true }
            - { name: tls, mountPath: /etc/otcp-tls, readOnly: true }
      volumes:
        - { name: job, configMap: { name: job } }
        - { name: tls, secret: { secretName: dask-tls } }
