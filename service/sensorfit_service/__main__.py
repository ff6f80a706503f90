from sensorfit_service.cli import main

main()
