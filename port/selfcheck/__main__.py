from port.selfcheck.examiner import main

main()
