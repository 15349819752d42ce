apiVersion: v1
kind: Service
metadata: { name: dask-scheduler }
spec:
  selector: { app: dask-scheduler }
  ports: [{ port: 8786 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: dask-scheduler }
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: dask-scheduler }
  template:
    metadata:
      labels: { app: dask-scheduler }
    spec:
      containers:
        - name: main
          command: [dask, scheduler, --host, "tls://0.0.0.0:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          ports: [{ containerPort: 8786 }]
          envFrom: [{ configMapRef: { name: dask } }]
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          volumeMounts: [{ name: tls, mountPath: /etc/otcp-tls, readOnly: true }]
      volumes:
        - { name: tls, secret: { secretName: dask-tls } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: dask-worker }
spec:
  replicas: 2
  selector:
    matchLabels: { app: dask-worker }
  template:
    metadata:
      labels: { app: dask-worker }
    spec:
      containers:
        - name: main
          command: [dask, worker, "tls://dask-scheduler:8786", --nthreads, "2", --memory-limit, 4GiB, --preload, otcp_dist.runtime.allocator, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          envFrom:
            - configMapRef: { name: dask }
            - configMapRef: { name: s3 }
          env:
            - name: AWS_ACCESS_KEY_ID
              valueFrom: { secretKeyRef: { name: passwords, key: AWS_ACCESS_KEY_ID } }
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: { secretKeyRef: { name: passwords, key: AWS_SECRET_ACCESS_KEY } }
          resources:
            requests: { cpu: "2", memory: 4608Mi }
            limits: { memory: 4608Mi }
          volumeMounts: [{ name: tls, mountPath: /etc/otcp-tls, readOnly: true }]
      volumes:
        - { name: tls, secret: { secretName: dask-tls } }
