from otel_effects.cli.main import main

main()
