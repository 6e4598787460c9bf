from agentrun_cli.main import main

main()
