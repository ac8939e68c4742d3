apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: latmond
resources: [namespace.yaml, daemonset.yaml, podmonitor.yaml, prometheusrule.yaml]
images:
  - name: latmond
    newName: localhost/latmond # Build deploy/Containerfile, push it, and name it here.
    newTag: latest
# kube-prometheus-stack ignores what lacks the name of its Helm release, which `helm list -A` shows.
labels: [{pairs: {release: kube-prometheus-stack}}]
# For the GPU's canaries, and GPU use by process:
# patches: [{path: gpu.yaml}]
