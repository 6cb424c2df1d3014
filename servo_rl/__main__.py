from servo_rl.cli import main

main()
