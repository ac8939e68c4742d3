# Alertmanagers that you run yourself. With ALERT_URL, the stack has its own. Replace the last line with, for example:
#
# - targets: ["alerts.example:9093"]
[]
