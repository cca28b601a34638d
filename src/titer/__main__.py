from titer.cli import main

main()
