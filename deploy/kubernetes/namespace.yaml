apiVersion: v1
kind: Namespace
metadata:
  name: otcp
  labels: { pod-security.kubernetes.io/enforce: restricted }
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: only-this-namespace }
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from: [{ podSelector: {} }]
