#!/usr/bin/env bash
# windows.sh BUILD SOURCES
#
# Makes a zip in BUILD, a finished build for Windows. SOURCES is where cmake/cross_libraries.sh unpacked its libraries.
set -euo pipefail

build=$(realpath "$1")
sources=$2
name=snug-$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$build/CMakeCache.txt")-windows-x86_64
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
licences=$scratch/$name/licences

cmake --install "$build" --prefix "$scratch/installed" >/dev/null
mv "$scratch/installed/share/doc/snug" "$scratch/$name"
x86_64-w64-mingw32-strip -o "$scratch/$name/snug.exe" "$build/snug.exe"

# All of these are linked in.
for package in curl libexif libjpeg-turbo libpng1.6 libwebp libzstd openssl pcre2 utf8proc; do
  cp "$sources/$package/debian/copyright" "$licences/$package"
done
for package in gcc-mingw-w64-base libz-mingw-w64 mingw-w64-common; do
  cp "/usr/share/doc/$package/copyright" "$licences/$package"
done
# Debian's notices point to these texts.
grep -rhoE '/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]' "$licences" | sort -u | xargs cp -t "$licences"

(cd "$scratch" && cmake -E tar cf "$build/$name.zip" --format=zip "$name")
echo "$build/$name.zip"
