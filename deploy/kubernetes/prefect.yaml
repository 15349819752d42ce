apiVersion: v1
kind: Service
metadata: { name: prefect }
spec:
  selector: { app: prefect }
  ports: [{ port: 4200 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: prefect }
spec:
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: prefect }
  template:
    metadata:
      labels: { app: prefect }
    spec:
      containers:
        - name: main
          command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
          ports: [{ containerPort: 4200 }]
          envFrom: [{ configMapRef: { name: prefect-server } }]
          env:
            - name: PREFECT_SERVER_DATABASE_PASSWORD
              valueFrom: { secretKeyRef: { name: passwords, key: POSTGRES_PASSWORD } }
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: { secretKeyRef: { name: passwords, key: PREFECT_API_AUTH_STRING } }
          readinessProbe:
            httpGet: { path: /api/health, port: 4200 }
          # A server that hangs is restarted. The first start may take ten minutes, to make the database.
          startupProbe:
            httpGet: { path: /api/health, port: 4200 }
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /api/health, port: 4200 }
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          # For the leases. A restarted container would otherwise begin with an empty disk.
          volumeMounts: [{ name: home, mountPath: /home/otcp/.prefect }]
      volumes:
        - { name: home, emptyDir: {} }
