# From a checkout of titer:
#   export HF_TOKEN=... RCLONE_GCS_SERVICE_ACCOUNT_CREDENTIALS="$(cat key.json)"
#   sky jobs launch examples/skypilot.yaml --env REPO=owner/results --env BUCKET=my-bucket \
#     --secret HF_TOKEN --secret RCLONE_GCS_SERVICE_ACCOUNT_CREDENTIALS
# After a preemption SkyPilot runs this again on a new machine. When it ends, the machine is deleted.
name: titer

resources:
  accelerators: H100:1
  use_spot: true
  disk_size: 256
  ordered:
    - infra: gcp
    - infra: runpod

workdir: .

envs:
  STUDY: transfer-qwen
  REPO: null
  # An existing Google Cloud Storage bucket. Give each job a bucket or a folder of its own.
  BUCKET: null
  RCLONE_GCS_BUCKET_POLICY_ONLY: "true"

secrets:
  HF_TOKEN: null
  RCLONE_GCS_SERVICE_ACCOUNT_CREDENTIALS: null

setup: |
  set -e
  sudo apt-get update -q
  sudo apt-get install -qy rclone
  uv venv --seed --python 3.12 ~/titer-env
  ~/titer-env/bin/pip install ".[ray]"

run: |
  set -e
  source ~/titer-env/bin/activate
  hf auth whoami

  # A mounted bucket has neither atomic folder renames nor locks, so the store is copied instead.
  out=~/titer-runs
  copy=":gcs:$BUCKET/titer-store"
  back_up() { rclone sync "$out/_store" "$copy" --exclude "/scratch/**" --transfers 16; }
  rclone copy "$copy" "$out/_store" --transfers 16
  (while sleep 120; do back_up || true; done) &
  copier=$!

  status=0
  titer run "$STUDY" --out "$out" || status=$?
  kill "$copier"
  back_up || echo "The last copy to the bucket failed."

  # Status 3 is a stop at a gate, which has a report to read. Only a verified push ends the job.
  if [ "$status" = 0 ] || [ "$status" = 3 ]; then
    until titer push "$STUDY" "$REPO" --out "$out"; do sleep 300; done
  fi
  exit "$status"
