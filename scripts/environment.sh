# Sourced by the other scripts: `ensure NAME PIP-ARGUMENTS...` installs into .venv, once.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${MORL_VENV:-$root/.venv}

find_python() {
  local name
  for name in "${PYTHON:-}" python3 python3.11 python3.12 python3.13 python; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  echo "morl-envs needs Python 3.11 or later; install it, or name it in PYTHON" >&2
  return 2
}

ensure() {
  local stamp=$venv/.installed-$1 wanted python
  shift
  wanted="$root $* $(cksum <"$root/pyproject.toml")"
  [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
  echo "Installing into $venv (only this once): $*" >&2
  if [ ! -e "$venv/.created" ]; then
    python=$(find_python) || return
    "$python" -m venv "$venv" >&2 || return
    # Dependency groups need pip 25.1.
    "$venv/bin/python" -m pip install --quiet 'pip>=25.1' >&2 || return
    touch "$venv/.created"
  fi
  (cd "$root" && "$venv/bin/python" -m pip install --quiet "$@") >&2 || return
  echo "$wanted" >"$stamp"
}
