from tf2torch.cli.main import main

main()
