#!/bin/bash
# wrap-chromium.sh PREFIX
#
# Makes Debian's Chromium run from where unpack-debian.sh left it. Its own launcher, libraries and fonts are
# looked for in the system's folders.
set -euo pipefail

prefix=$1
usr=$prefix/debian/usr
[[ -x $usr/lib/chromium/chromium ]] ||
  { echo "wrap-chromium.sh: this system does not package Chromium: put chromium and chromedriver on the path" >&2; exit 1; }

folder=lib/$(uname -m)-linux-gnu
libraries=$usr/$folder:$usr/$folder/pulseaudio:$prefix/debian/$folder
printf '<fontconfig><dir>%s</dir><cachedir>%s</cachedir></fontconfig>\n' "$usr/share/fonts" "$prefix/fonts" >"$prefix/fonts.conf"
for program in "$usr/lib/chromium/chromium" "$usr/bin/chromedriver"; do
  wrapper=$prefix/bin/$(basename "$program")
  printf '#!/bin/bash\nLD_LIBRARY_PATH=%q FONTCONFIG_FILE=%q exec %q "$@"\n' "$libraries" "$prefix/fonts.conf" "$program" >"$wrapper"
  chmod +x "$wrapper"
done
