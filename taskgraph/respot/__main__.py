from respot.cli.main import main

raise SystemExit(main())
