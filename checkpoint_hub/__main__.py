from checkpoint_hub.cli.main import main

main(prog_name="checkpoint-hub")
