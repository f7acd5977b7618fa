from fairneck.cli.app import main

main()
