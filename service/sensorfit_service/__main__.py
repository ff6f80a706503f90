from sensorfit_service.cli.app import main

main()
