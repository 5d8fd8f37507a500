__thread char huge[1 << 20];
