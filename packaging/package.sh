#!/usr/bin/env bash
# package.sh BUILD OUTPUT
#
# Makes a .deb and a tarball in OUTPUT from what a finished build installs. It needs Debian, debhelper and patchelf.
set -euo pipefail
umask 022

packaging=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
build=$(realpath "$1")
output=$(realpath -m "$2")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
installed=$scratch/source/installed

# The tarball leaves these to the system: those that a GPU's driver shares with snug, and those that need its security
# updates and its certificates. docs/getting-started.md lists them.
system_libraries='^(ld-linux.*|lib(c|m|pthread|gcc_s|stdc\+\+|z|zstd|tinfo|pcre2-8|curl|crypto|vulkan|ggml-base|snug))\.so'

die() {
  echo "package.sh: $*" >&2
  exit 1
}

install_build() {
  cmake --install "$build" --prefix "$installed" >/dev/null 2>"$scratch/warnings" || true
  [[ ! -s $scratch/warnings ]] || die "the installation is not whole:"$'\n'"$(<"$scratch/warnings")"
  [[ -f $installed/lib/snug/libggml-vulkan.so ]] || die "$build has no Vulkan backend: see docs/gpu.md"
  find "$installed" -lname '/*' -printf 'package.sh: leaving out %P, which needs a toolkit\n' -delete >&2
}

make_deb() (
  cd "$scratch/source"
  cp -r "$packaging/debian" .
  {
    cat "$packaging/../LICENSE"
    printf '\nThe licences of what is compiled in or bundled are in /usr/share/doc/snug/licences.\n'
  } >debian/copyright
  printf 'snug (%s) unstable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$version" "$version" \
    "$(sed -n 's/^Maintainer: //p' debian/control)" "$(date --rfc-email --date="@$SOURCE_DATE_EPOCH")" >debian/changelog
  DEB_RULES_REQUIRES_ROOT=no DH_QUIET=1 debian/rules binary >"$scratch/log" 2>&1 || die "$(<"$scratch/log")"
  mv -v "$scratch"/snug_*.deb "$output" | sed "s/.* -> '//; s/'$//"
)

elf_files() {
  find "$1" -type f -exec file --separator $'\t' --no-pad {} + | awk -F '\t' '$2 ~ /^ ELF/ { print $1 }'
}

# FILE TREE
bundle_libraries() {
  local name path package
  for name in $(patchelf --print-needed "$1"); do
    [[ ! $name =~ $system_libraries && ! -e $2/lib/snug/$name ]] || continue
    path=$(ldd "$1" | awk -v name="$name" '$1 == name { print $3 }')
    install -m 644 "$path" "$2/lib/snug/$name"
    package=$(dpkg-query --search "*/$(basename "$(realpath "$path")")" | cut -d : -f 1 | head -n 1)
    {
      dpkg-query --show --showformat "$name is from Debian's source package \${source:Package} \${source:Version}.\n\n" "$package"
      cat "/usr/share/doc/$package/copyright"
    } >"$2/share/doc/snug/licences/$package"
    bundle_libraries "$path" "$2"
  done
}

make_tarball() {
  local name file tree licences
  name=snug-$version-linux-$(uname -m)
  tree=$scratch/$name
  licences=$tree/share/doc/snug/licences
  cp -a "$installed" "$tree"
  elf_files "$installed" | while read -r file; do bundle_libraries "$file" "$tree"; done
  elf_files "$tree" | while read -r file; do
    strip --strip-unneeded "$file"
    patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$file")" "$tree/lib/snug")" "$file"
  done
  # Debian's notices point to these texts, which other systems lack.
  grep -rhoE '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "$licences" | sort -u | xargs cp -t "$licences"
  tar --create --auto-compress --file "$output/$name.tar.gz" --directory "$scratch" --sort=name --owner=0 --group=0 \
    --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" "$name"
  echo "$output/$name.tar.gz"
}

version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(date +%s)}
mkdir -p "$output"
install_build
make_deb
make_tarball
