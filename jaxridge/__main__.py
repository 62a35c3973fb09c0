from jaxridge.cli.app import main

main()
