#!/usr/bin/env bash
# cross_libraries.sh TOOLCHAIN.cmake PREFIX LIBRARY...
#
# Debian has no libraries built for Windows or RISC-V. This builds static ones from its source packages, and installs
# them in PREFIX, which is for CMAKE_PREFIX_PATH. What is there already is kept. It needs dpkg-dev.
set -euo pipefail

toolchain=$(realpath "$1")
prefix=$(realpath -m "$2")
shift 2
sources=$(dirname "$prefix")/debian-sources
recipes=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/recipes

# With lists of its own, so that the system's apt stays as it is.
private_apt() {
  apt-get -qq -o "Dir::Etc::SourceList=$sources/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
    -o "Dir::State::Lists=$sources/apt/lists" -o "Dir::Cache=$sources/apt" -o APT::Sandbox::User="$(id -un)" "$@"
}

# Leaves a source package, with Debian's patches, in $sources/PACKAGE.
unpack() (
  mkdir -p "$sources/apt/lists/partial"
  exec 9>"$sources/lock"
  flock 9
  [[ ! -d $sources/$1 ]] || return 0
  if [[ -z $(find "$sources/apt" -name updated -mtime -1) ]]; then
    # shellcheck disable=SC2016
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Component: main' |
      sort -u >"$sources/apt/sources.list"
    [[ -s $sources/apt/sources.list ]] || { echo "apt knows no archive of Debian's: run apt-get update" && return 1; }
    private_apt update
    touch "$sources/apt/updated"
  fi
  cd "$scratch"
  if ! private_apt source --download-only --only-source "$1"; then
    # Some mirrors list the sources of security updates, and do not hold them.
    # shellcheck source=/dev/null
    private_apt source --download-only --only-source "$1/$(source /etc/os-release && echo "$VERSION_CODENAME")"
    echo "warning: the latest source of $1 cannot be had, so it is built without Debian's latest security update" >&4
  fi
  dpkg-source --no-check --extract "$1"_*.dsc "$1"
  mv "$1" "$sources/$1"
)

build() {
  local folder=$1
  shift
  cmake -S "$folder" -B "$scratch/build" -G Ninja --toolchain "$toolchain" --install-prefix "$prefix" \
    "-DCMAKE_PREFIX_PATH=$prefix" -DCMAKE_INSTALL_LIBDIR:PATH=lib -DBUILD_SHARED_LIBS=OFF \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_BUILD_TYPE=Release -DCMAKE_{C,CXX}_FLAGS_RELEASE='-O1 -DNDEBUG' "$@"
  cmake --build "$scratch/build" --target install
}

# PACKAGE[/FOLDER] OPTION...
build_package() {
  unpack "${1%%/*}"
  build "$sources/$1" "${@:2}"
}

# PACKAGE TARGET FOLDER. The system's own package file would put all of /usr/include before the target's headers.
borrow_headers() {
  [[ -d /usr/include/$3 ]] || { echo "there is no /usr/include/$3" && return 1; }
  mkdir -p "$prefix/include" "$prefix/lib/cmake/$1"
  ln -sfn "/usr/include/$3" "$prefix/include/$3"
  echo 'set(PACKAGE_VERSION_COMPATIBLE TRUE)' >"$prefix/lib/cmake/$1/$1ConfigVersion.cmake"
  cat >"$prefix/lib/cmake/$1/$1Config.cmake" <<END
add_library($2 INTERFACE IMPORTED)
target_include_directories($2 INTERFACE "\${CMAKE_CURRENT_LIST_DIR}/../../../include")
END
}

# Only its hashes, Ed25519 and random numbers are used.
build_openssl_for_mingw() {
  unpack openssl
  cd "$scratch"
  "$sources/openssl/Configure" mingw64 --cross-compile-prefix=x86_64-w64-mingw32- CC=gcc-posix CFLAGS=-O1 \
    "--prefix=$prefix" --libdir=lib no-{shared,module,dso,engine,legacy,autoload-config,err,tests,makedepend,ui-console} \
    no-{sock,ssl,tls,dtls,comp,cms,cmp,ct,ocsp,srp,srtp,ts,rfc3779,dh,dsa,ec2m,sm2,sm3,sm4,aria,bf,blake2,camellia,cast} \
    no-{chacha,cmac,des,idea,md4,ocb,poly1305,rc2,rc4,rmd160,scrypt,seed,siphash,siv,whirlpool}
  make build_generated
  make "-j${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" libcrypto.a
  install -D -t "$prefix/include/openssl" {"$sources/openssl",.}/include/openssl/*.h
  install -D -t "$prefix/lib" libcrypto.a
}

install_library() {
  case $1 in
    boost) borrow_headers Boost Boost::headers boost ;;
    cli11) borrow_headers CLI11 CLI11::CLI11 CLI ;;
    json) borrow_headers nlohmann_json nlohmann_json::nlohmann_json nlohmann ;;
    simde) borrow_headers simde simde::simde simde ;;
    gtest) build /usr/src/googletest -DCMAKE_CXX_FLAGS_RELEASE=-O0 ;;
    fmt) build_package fmtlib -DFMT_{DOC,TEST}=OFF ;;
    pcre2) build_package pcre2 -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_{PCRE2GREP,TESTS}=OFF ;;
    utf8proc) build_package utf8proc ;;
    zstd) build_package libzstd/build/cmake -DZSTD_{BUILD_PROGRAMS,BUILD_SHARED,LEGACY_SUPPORT}=OFF ;;
    jpeg) build_package libjpeg-turbo -D{ENABLE_SHARED,WITH_SIMD}=OFF ;;
    png) build_package libpng1.6 -DPNG_{EXECUTABLES,SHARED,TESTS}=OFF ;;
    webp) build_package libwebp -DWEBP_BUILD_{ANIM_UTILS,CWEBP,DWEBP,EXTRAS,GIF2WEBP,IMG2WEBP,LIBWEBPMUX,VWEBP,WEBPINFO,WEBPMUX}=OFF ;;
    exif) unpack libexif; build "$recipes/libexif" "-Dsources=$sources/libexif" ;;
    zlib) unpack zlib; build "$recipes/zlib" "-Dsources=$sources/zlib" ;;
    # With Windows' own TLS and certificates.
    curl-schannel)
      build_package curl -D{CURL_USE_SCHANNEL,HTTP_ONLY}=ON \
        -D{BUILD_CURL_EXE,BUILD_TESTING,CURL_USE_LIBPSL,CURL_USE_LIBSSH2,CURL_ZLIB,ENABLE_MANUAL,USE_LIBIDN2}=OFF
      ;;
    openssl-mingw) (build_openssl_for_mingw) ;;
    *) echo "there is no recipe for $1" && return 1 ;;
  esac
}

mkdir -p "$prefix/built"
for library; do
  [[ ! -e $prefix/built/$library ]] || continue
  echo "building $library for $(basename "$toolchain" .cmake)" >&2
  scratch=$(mktemp -d)
  trap 'cat "$scratch/log" >&4; rm -rf "$scratch"' EXIT
  exec 4>&2
  install_library "$library" &>"$scratch/log"
  trap - EXIT
  rm -rf "$scratch"
  touch "$prefix/built/$library"
done
