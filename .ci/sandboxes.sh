# shellcheck shell=bash
# Source this as root on Debian, before the tests. It installs what the launchers need, starts a Docker engine on a
# scratch socket, builds an image, exports the variables that tests/sandboxes reads, and stops the engine on EXIT.

sandboxes_stop() {
    kill "$sandboxes_engine" 2>/dev/null && wait "$sandboxes_engine" || true
    # The engine leaves a network namespace mounted.
    findmnt -rno TARGET | { grep "^$sandboxes_scratch/" || true; } | sort -r | xargs -r umount
    rm -rf --one-file-system "$sandboxes_scratch"
}

sandboxes_start() {
    apt-get update -qq || return
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        bubblewrap containerd debootstrap docker.io python3 runc >/dev/null || return

    local scratch mirror release
    scratch=$(mktemp -d /tmp/docker-engine.XXXXXX) || return
    chmod 755 "$scratch" # an ordinary user must reach the socket
    export DOCKER_HOST="unix://$scratch/docker.sock"
    echo "{\"deprecated-key-path\": \"$scratch/key.json\"}" >"$scratch/daemon.json"
    dockerd -H "$DOCKER_HOST" --config-file "$scratch/daemon.json" --data-root "$scratch/data" \
        --exec-root "$scratch/exec" --pidfile "$scratch/pid" --cgroup-parent=textenvs --bridge=none --iptables=false \
        --ip6tables=false --ip-forward=false --ip-masq=false --userland-proxy=false >"$scratch/log" 2>&1 &
    sandboxes_engine=$! sandboxes_scratch=$scratch
    trap sandboxes_stop EXIT

    # Built from Debian's packages, so that no image registry is needed.
    release=$(. /etc/os-release && echo "$VERSION_CODENAME")
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $release" | sed -n 1p)
    debootstrap --variant=minbase --include=python3 "$release" "$scratch/root" "$mirror" >"$scratch/image.log" 2>&1 ||
        { tail "$scratch/image.log"; return 1; }
    rm -rf "$scratch"/root/var/cache/apt/archives/*.deb
    docker info >/dev/null || { tail "$scratch/log"; return 1; }
    tar -C "$scratch/root" -c . | docker import - textenvs-test >/dev/null || return

    export TEXTENVS_DOCKER_IMAGE=textenvs-test
    export TEXTENVS_TEST_DOCKER_HOST=$DOCKER_HOST
    export TEXTENVS_TEST_ALL_LAUNCHERS=1 # a launcher that is missing now fails its tests instead of skipping them
}

sandboxes_start
