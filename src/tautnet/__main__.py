"""`python -m tautnet`."""

from tautnet.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
