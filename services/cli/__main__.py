from threadcred.services.cli.main import main

main(prog_name="threadcred")
