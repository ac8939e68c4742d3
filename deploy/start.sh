# `make dashboards` runs this in the repository's root. Its arguments are the Compose command.
set -eu
saved=deploy/local/alert-url

# The URL may hold a token, so it is never printed, and never an argument of a program.
if [ -n "${ALERT_URL:-}" ]; then
  case $ALERT_URL in
    *[[:space:]]*) echo "ALERT_URL must be one URL, with no spaces." >&2; exit 2 ;;
    http://?* | https://?*) ;;
    *) echo "ALERT_URL must start with http:// or https://. For other services, see docs/alerts.md." >&2; exit 2 ;;
  esac
  mkdir -p deploy/local
  (umask 077; rm -f $saved; printf %s "$ALERT_URL" >$saved)
fi
ALERT_URL=
[ ! -e $saved ] || ALERT_URL=$(cat $saved)
export ALERT_URL

# A container keeps the rules and dashboards that it started with, so each is made anew.
"$@" ${ALERT_URL:+--profile alerts} up --detach --force-recreate

echo "Grafana is starting at http://127.0.0.1:${GRAFANA_PORT:-3000}. 'make dashboards-down' stops it."
if [ -z "$ALERT_URL" ]; then
  echo "No one would be told of an alert by this stack. Unless latmond has its own notify.url, give it a webhook:"
  echo "  ALERT_URL='https://ntfy.sh/YOUR-TOPIC?template=alertmanager' make dashboards"
elif [ -e deploy/local/prometheus.yml ] && ! grep -q '^[^#]*/etc/stack-alertmanager.yml' deploy/local/prometheus.yml; then
  echo "No one would be told of an alert at ALERT_URL. Add this line to deploy/local/prometheus.yml, and run this again:"
  echo "  alerting: {alertmanagers: [{file_sd_configs: [{files: [/etc/stack-alertmanager.yml]}]}]}"
else
  echo "Alerts go to the URL that is saved in $saved."
fi
