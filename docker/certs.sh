# Makes the certificates on the first start. Only the managers' volume holds the authority's key.
set -eu
cd /var/lib/ebb
if [ ! -d certs ]; then
  rm -rf new
  ebb certs --dir new init $(seq -f 'host-%g' 100) >/dev/null
  cp -r new/agent-* /var/lib/ebb-agents/
  cp new/operator-admin/* /var/lib/ebb-operator/
  mv new certs
fi
