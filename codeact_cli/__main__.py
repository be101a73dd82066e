from codeact_cli.cli import main

main()
