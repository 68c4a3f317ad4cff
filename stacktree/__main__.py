from stacktree.cli import main

main()
