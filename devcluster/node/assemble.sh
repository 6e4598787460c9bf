#!/usr/bin/env bash
# Assembles a kind node's file system from the programs on PATH and the files in rootfs/, with nothing pulled.
#
#   assemble.sh OUTPUT.tar
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
output=$1
build=$output.build
node=$build/node

# add_libraries ROOT FILE...: copy the loader, and the shared libraries that the files need, into ROOT.
add_libraries() {
  { ldd "${@:2}" 2>/dev/null || true; } | awk '$2 == "=>" {print $3}' | sort -u |
    xargs cp -L --parents -t "$1" /lib64/ld-linux-x86-64.so.2
}

# add_programs ROOT NAME...
add_programs() {
  local name path
  for name in "${@:2}"; do
    path=$(type -P "$name") || { echo "assemble.sh: $name is not on PATH" >&2; exit 1; }
    install -D "$path" "$1/usr/local/bin/$name"
    add_libraries "$1" "$path"
  done
}

# add_iptables ROOT
add_iptables() {
  local plugins=(/usr/lib/*/xtables/*.so) name
  add_programs "$1" xtables-nft-multi conntrack
  cp -L --parents -t "$1" "${plugins[@]}"
  add_libraries "$1" "${plugins[@]}"
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$1/usr/local/bin/$name"; done
}

# pack ROOT TAG ENTRYPOINT_JSON: print ROOT as an image archive of one layer.
pack() {
  local dir=$1.pack digest
  mkdir "$dir"
  tar -C "$1" -cf "$dir/layer.tar" .
  digest=$(sha256sum <"$dir/layer.tar" | cut -c-64)
  cat >"$dir/config.json" <<END
{"architecture": "amd64", "os": "linux", "config": {"Entrypoint": $3, "Env": ["PATH=/usr/local/bin:/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$digest"]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$2\"], \"Layers\": [\"layer.tar\"]}]" >"$dir/manifest.json"
  tar -C "$dir" -c manifest.json config.json layer.tar
}

rm -rf "$build"
mkdir -p "$node"/{bin,kind/images,opt/cni/bin,root,run,tmp,var/log}
cp -r "$(dirname "$0")/rootfs/." "$node"
version=$(kubeadm version -o short)
echo "$version" >"$node/kind/version"

# One image under each name that kubeadm expects.
for tag in $(kubeadm config images list --kubernetes-version "$version"); do
  name=${tag##*/} && name=${name%:*}
  root=$build/$name
  if [[ $name == pause ]]; then
    add_programs "$root" busybox
    entrypoint='["busybox", "sleep", "inf"]'
    sed -i "s#@PAUSE_IMAGE@#$tag#" "$node/etc/containerd/config.toml"
  else
    add_programs "$root" "$name"
    entrypoint="[\"$name\"]"
  fi
  if [[ $name == kube-proxy ]]; then add_iptables "$root"; fi
  pack "$root" "$tag" "$entrypoint" >"$node/kind/images/$name.tar"
done

add_programs "$node" kubeadm kubelet kubectl containerd containerd-shim-runc-v2 ctr runc
add_programs "$node" bash busybox cp ip mount umount pgrep tar
add_iptables "$node"
cp /usr/lib/cni/{ptp,host-local,portmap,loopback} "$node/opt/cni/bin"
add_libraries "$node" "$node"/opt/cni/bin/*
for name in $(busybox --list); do ln -s /usr/local/bin/busybox "$node/bin/$name"; done
ln -s /run "$node/var/run"
cp -L /etc/{os-release,protocols} "$node/etc"
echo root:x:0:0::/root:/bin/sh >"$node/etc/passwd"

tar -C "$node" -cf "$build/node.tar" .
mv "$build/node.tar" "$output"
rm -rf "$build"
