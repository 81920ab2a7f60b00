from metaharness.cli import main

main()
