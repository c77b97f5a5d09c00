from pyg_magna.cli import main

main()
