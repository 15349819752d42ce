"""`python -m otcp_dist` is the `otcp` command."""

from otcp_dist.cli.main import main

if __name__ == "__main__":
    main()
