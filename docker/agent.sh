# Each replica becomes the first host whose certificate no other holds.
for number in $(seq 100); do
  folder=/var/lib/ebb-agents/agent-host-$number
  exec 9<"$folder/cert.pem"
  if flock --nonblock 9; then
    echo "$folder" >/tmp/tls
    exec ebb agent --name "host-$number" --tls "$folder"
  fi
done
echo "all 100 hosts are taken" >&2
exit 1
