# Grafana logs an error at each start if this folder is missing.
apiVersion: 1
apps: []
