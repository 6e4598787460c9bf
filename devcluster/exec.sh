#!/usr/bin/env bash
# Runs a command against the development cluster, with kubectl, helm, kind and agentrun on PATH.
# `make up` links this file as .cluster/exec.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
state=$root/.cluster
(($#)) || { echo "usage: .cluster/exec COMMAND [ARGUMENT...]" >&2; exit 2; }
[[ -e $state/engine ]] || { echo "There is no cluster. Run 'make up'." >&2; exit 1; }

engine=$(<"$state/engine")
export PATH=$root/.venv/bin:$state/tools/bin:$PATH KUBECONFIG=$state/kubeconfig
export DEVCLUSTER_CONTAINERS=${engine/sandbox/podman} # the command that manages the nodes
export KIND_EXPERIMENTAL_PROVIDER=$DEVCLUSTER_CONTAINERS KIND_CLUSTER_NAME=agentrun
[[ $engine != sandbox ]] || exec "$root/devcluster/sandbox.sh" exec "$@"
exec "$@"
