# New VMs count at their full size, so they spread. Once measured, they gather.
set -eu
sleep 3
for number in $(seq 36); do
  ebb place "vm-$number" --cores 8 --memory 24GiB
done
