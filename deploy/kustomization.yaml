# Run ./make-secrets.sh, put your bucket's keys in .env, edit job.toml, name your image below,
# then: kubectl apply --kustomize .
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: otcp

images:
  - { name: otcp-dist, newName: registry.example.com/otcp-dist, newTag: 0.1.0 }

resources:
  - kubernetes/namespace.yaml
  - kubernetes/postgres.yaml
  - kubernetes/prefect.yaml
  - kubernetes/dask.yaml
  - kubernetes/serve.yaml

patches:
  - path: kubernetes/pod.yaml
    target: { kind: Deployment }

configMapGenerator:
  - { name: job, files: [job.toml] }
  - { name: dask, envs: [dask.env] }
  - { name: prefect-server, envs: [prefect-server.env] }
  # Add AWS_ENDPOINT_URL for storage other than Amazon's.
  - { name: s3, literals: [AWS_DEFAULT_REGION=us-east-1] }

secretGenerator:
  - { name: passwords, envs: [.env] }
  - { name: dask-tls, files: [tls/dask.crt, tls/dask.key] }
