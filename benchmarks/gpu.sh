#!/usr/bin/env bash
# The GPU tests and benchmarks, with no network. Needs `pip install ".[dev]"`.
#   benchmarks/gpu.sh [FOLDER [PART...]]    parts: tests memory speed
set -uo pipefail
cd "$(dirname "$0")/.."
out=${1:-runs/gpu}
parts=${*:2}
mkdir -p "$out"
export HF_HUB_OFFLINE=1 PYTHONUNBUFFERED=1

# Trains on the quick suite, is stopped at the first sign of progress, and resumes.
learn() {
  local run=$scratch/$1
  local bench=(python3 -m textenvs bench --agent "$1" --suite quick --seeds 0 --jobs 3 --out "$run")
  "${bench[@]}" 2>"$run.log" &
  until grep -qs '%' "$run.log" || ! kill -0 $!; do sleep 1; done
  sleep 3
  kill $!
  wait $!
  echo "$1: stopped with $(find "$run" -name 'step-*' | wc -l) checkpoints"
  "${bench[@]}" --resume 2>>"$run.log" || { tail -n 20 "$run.log"; return 1; }
}

tests() {
  local pids=() status=0
  for agent in reinforce ppo grpo turn-grpo; do
    learn $agent >"$scratch/$agent.txt" &
    pids+=($!)
  done
  python3 -m pytest -q -n 3 -m gpu --tb=short tests/agents || status=1
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  cat "$scratch"/*.txt
  echo "A checkpoint from the GPU, scored with no GPU in sight:"
  CUDA_VISIBLE_DEVICES= python3 -m textenvs eval --policy "$scratch/grpo/Sort-v0/seed-0" --episodes 1000 --out "$scratch/cpu" || status=1
  return $status
}

memory() { python3 benchmarks/gpu_memory.py; }

speed() { python3 benchmarks/grpo_step.py 0.5B 1.5B turns --steps 2 --trl 'generate, bf16 weights' --limit 120 --json "$out/speed.jsonl"; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failed=0
for part in ${parts:-tests memory speed}; do
  $part 2>"$out/$part.err" | tee "$out/$part.txt" || { failed=1; tail -n 20 "$out/$part.err"; }
  echo "== $part done at $SECONDS s"
done
exit $failed
