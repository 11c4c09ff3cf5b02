from fusion_pipe.cli import main

raise SystemExit(main())
