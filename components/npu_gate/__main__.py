from npu_gate.cli import main

raise SystemExit(main())
