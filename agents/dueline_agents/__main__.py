from dueline_agents.cli import main

main()
