from jobwarden.cli import main

main()
